"""A baseline script that does not use rulemill: `script.py CSV TARGET [DEPTH]`.

It fits one scikit-learn tree on four fifths of the rows, and prints its accuracy on the rest.
"""

import sys

import pandas as pd
from sklearn.tree import DecisionTreeClassifier

frame = pd.read_csv(sys.argv[1])
for name in frame.select_dtypes(exclude="number"):
    frame[name] = frame[name].astype("category").cat.codes
target, test_size = frame.pop(sys.argv[2]), len(frame) // 5
tree = DecisionTreeClassifier(max_depth=int(sys.argv[3]) if sys.argv[3:] else None)
print(tree.fit(frame[test_size:], target[test_size:]).score(frame[:test_size], target[:test_size]))
