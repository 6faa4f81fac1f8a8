import java.io.File;
import weka.classifiers.rules.JRip;
import weka.core.Instances;
import weka.core.converters.ArffLoader;

/** Prints the seconds that JRip takes on each ARFF file, the best of two once the JVM is warm. */
public class Jrip {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            ArffLoader loader = new ArffLoader();
            loader.setSource(new File(file));
            Instances rows = loader.getDataSet();
            rows.setClassIndex(rows.numAttributes() - 1);
            long best = Long.MAX_VALUE;
            for (int i = 0; i < 2; i++) {
                long start = System.nanoTime();
                new JRip().buildClassifier(rows);
                best = Math.min(best, System.nanoTime() - start);
            }
            System.out.println(best / 1e9);
        }
    }
}
