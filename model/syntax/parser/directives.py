"""Parse the directive sentences before and after the rules, and the text after each THEN."""

import re
from collections.abc import Iterator

from pydantic import ValidationError

from ...core.names import EVIDENCE, PHRASE_WORDS, QUOTED, SPACE, parse_name, unquote_text
from ...data.column import ColumnOptions
from ...data.formulas.expression import NAME_PATTERN
from ...data.formulas.parser import parse_formula
from ...rules.policy import Policy
from .parsed_rules import ParsedBound, ParsedRules, ParsedSentinels, PredictionDirective

_RATE = r"[<>]?[0-9.]++%"
_ADDITIVE = "add the points"
_START = "start from "
_TOTAL = "the total is the predicted "
_BOUND = rf"a{SPACE}++total{SPACE}"
_PREDICTIONS = "answer |every row gets the answer "
_POLICY = "each outcome is chosen by cost|the outcomes are as written|the likeliest class is accep"
_REMARKS = (
    "no rule was learned|no pattern was strong|the transform |the line for answering"
    rf"|no row is flagged|some outcomes were kept|{_RATE} of (?:all rows (?:are|have)|total) "
)
_STALE = r"[^\n]{1,1000}? was edited, so its counts"
_SCORE_TABLE = rf"points{SPACE}++-?[0-9][^\n]*+\n"  # a line of totals, then one of rates
_NON_INTEGER = r"[0-9]*\.[0-9]*[1-9][0-9]*"
_DEFINITION = rf"(?:let{SPACE}++)?({QUOTED}|{NAME_PATTERN}){SPACE}*+=(?!=)"
_SENTINELS = rf"treat{SPACE}++(?=[-+.0-9])"
DIRECTIVE_PREFIX = "|".join(
    (
        _SENTINELS,
        _ADDITIVE,
        _START,
        _TOTAL,
        _BOUND,
        _PREDICTIONS,
        _POLICY,
        _SCORE_TABLE,
        _DEFINITION,
        _REMARKS,
    )
)
"""The start of any directive, except the stale notice, which starts with a file name."""
DIRECTIVE_PATTERN = rf"(?:{DIRECTIVE_PREFIX}|{_STALE})[^\n]*+"

_NAME = rf"({QUOTED}|[^\s,][^,]{{0,200}}?)"
_RULE_NUMBERS = r"[0-9]{1,9}(?: (?:and|to) [0-9]{1,9})*+"
_PREDICTION_CASE = (
    rf"{_NAME}\s+(?:at rules? ({_RULE_NUMBERS})|from ([-+]?[0-9][0-9,]{{0,12}}) points?),?\s+"
)
_PREDICTION_DEFAULT = rf"(?:else|otherwise)\s+{_NAME}\.?\s*+(?:#.*)?$"
_STATISTICS_SUFFIX = rf"(?:\s++{_RATE})?(?:\s++\(.*\))?[.,;]?$"
_COLUMN = rf"(?:{QUOTED}|{PHRASE_WORDS})"
_RATE_PREFIX = rf"{_RATE}\s++(?:are|have(?= {_COLUMN} = )|of {_COLUMN} (?:is|has)) "
_RATE_RESULT = (
    rf"{_RATE_PREFIX}({QUOTED}|.+?)(?:\s++[0-9,.]++ times the average)?(?:\s++\([0-9nw].*\))?$"
)


def _match_pattern(pattern: str, text: str, position: int = 0) -> re.Match[str] | None:
    return re.compile(pattern, re.IGNORECASE).match(text, position)


def parse_directive(text: str, line: int, parsed: ParsedRules) -> None:
    """Parse `text`, a match of `DIRECTIVE_PATTERN`, and record its content in `parsed`."""
    if match := _match_pattern(_DEFINITION, text):
        try:
            parsed.definitions.append(
                (line, parse_name(match[1]), parse_formula(text[match.end() :]))
            )
        except ValueError as error:
            raise parsed.make_error(line, f"in the formula of {match[1]}: {error}") from None
    elif match := _match_pattern(_SENTINELS, text):
        _parse_sentinels(text[match.end() :], line, parsed)
    elif _match_pattern(_ADDITIVE, text):
        parsed.form = "points"
    elif _match_pattern(_TOTAL, text):
        parsed.form, parsed.target_kind = "points", "number"
        # A report prints the bounds on the same line.
        if match := re.search(rf"(?i)(?<=\.\s){_BOUND}(?:below|above) ", text):
            _parse_bounds(text[match.start() :], line, parsed)
    elif _match_pattern(_BOUND, text):
        _parse_bounds(text, line, parsed)
    elif match := _match_pattern(_START, text):
        parsed.form = "points"
        parsed.base_points = line, text[match.end() :].partition("#")[0].strip().removesuffix(".")
    elif match := _match_pattern(_SCORE_TABLE, text):
        class_match = _match_pattern(rf"(.+?)(?: ++{_RATE})++\s*$", text[match.end() :][:2000])
        if not class_match:
            raise parsed.make_error(line + 1, "expected a class and its rate at each total.")
        parsed.form, parsed.positive = "points", parse_name(class_match[1])
    elif match := _match_pattern(_PREDICTIONS, text):
        if parsed.prediction_directive:
            raise parsed.make_error(
                line, f"line {parsed.prediction_directive.line} already states the predictions."
            )
        parsed.prediction_directive = _parse_prediction_directive(
            text[match.end() :].strip(), line, parsed
        )
    elif _match_pattern(_POLICY, text):
        try:
            parsed.policy = _parse_policy(text)
        except ValueError:
            raise parsed.make_error(line, "these costs cannot be read. Delete the line.") from None


def _parse_sentinels(text: str, line: int, parsed: ParsedRules) -> None:
    """Record a sentinel declaration in `parsed`. `text` is the part after `Treat`."""
    pattern = rf"(.{{1,400}}?) in ({QUOTED}|.{{1,1000}}?) as missing\.?\s*+(?:#.*)?$"
    if not (match := _match_pattern(pattern, text)):
        raise parsed.make_error(
            line, "expected a sentence such as `Treat -9 and -7 in age as missing.`"
        )
    name, codes = parse_name(match[2]), re.split(r"(?i),\s*(?:and )?| and ", match[1])
    if earlier := parsed.sentinels.get(name):
        raise parsed.make_error(
            line, f"line {earlier.line} has the sentinels of {match[2]} already."
        )
    try:
        ColumnOptions.model_validate({"sentinels": codes})
    except ValidationError as error:
        raise parsed.make_error(line, f"{error.errors()[0]['msg']}.") from None
    parsed.sentinels[name] = ParsedSentinels(line, tuple(codes))


def _parse_bounds(text: str, line: int, parsed: ParsedRules) -> None:
    """Record in `parsed` the bounds that the sentences of one line state."""
    text = " ".join(text.partition("#")[0].split())
    for sentence in re.split(r"(?i)\. (?=a total )", text.removesuffix(".")):
        match = _match_pattern(r"a total (below|above) (.{1,400}?) counts as (.+)", sentence)
        if not match:
            raise parsed.make_error(
                line, "expected a sentence such as `A total below 0 counts as 0.`"
            )
        side = "lower" if match[1].lower() == "below" else "upper"
        if earlier := parsed.bounds.get(side):
            raise parsed.make_error(line, f"line {earlier.line} has set the {side} bound already.")
        parsed.bounds[side] = ParsedBound(line, match[2], match[3])


def _parse_prediction_directive(text: str, line: int, parsed: ParsedRules) -> PredictionDirective:
    if constant_match := _match_pattern(rf"({QUOTED})(?:\.|$)", text):
        return PredictionDirective(line, parse_name(constant_match[1]))
    by_rule, by_total, position = [], [], 0
    while case_match := _match_pattern(_PREDICTION_CASE, text, position):
        position, name = case_match.end(), parse_name(case_match[1])
        if case_match[3]:
            by_total.append((int(case_match[3].replace(",", "")), name))
        for number_range in re.split("(?i) and ", case_match[2]) if case_match[2] else ():
            numbers = list(map(int, re.findall("[0-9]+", number_range)))
            by_rule.append((range(numbers[0], numbers[-1] + 1), name))
    default_match = _match_pattern(_PREDICTION_DEFAULT, text, position)
    if not default_match or bool(by_rule) == bool(by_total):
        raise parsed.make_error(
            line,
            'expected a sentence such as `Answer "bad" from 8 points, else "good".` '
            'or `Answer "bad" at rules 1 to 3, else "good".`',
        )
    return PredictionDirective(
        line, parse_name(default_match[1]), tuple(by_rule), tuple(sorted(by_total))
    )


def _parse_policy(text: str) -> Policy | None:
    """Return the costs that `text` states, or losses that defer below the stated probability."""
    if match := re.search(
        rf"at least ([0-9.]++)%[^\"]{{0,100}}+({QUOTED}): a person decides", text
    ):
        deferral_loss = 1 - float(match[1]) / 100
        losses = {
            "PP": 0,
            "PN": 1,
            "BP": deferral_loss,
            "BN": deferral_loss,
            "NP": 1e6,
            "NN": deferral_loss,
        }
        return Policy.model_validate({"losses": losses, "defer_as": parse_name(match[2])})
    costs: dict[str, dict[str, float]] = {}
    cost_pattern = (
        rf"predicting ({QUOTED}) for a row that is really ({QUOTED}) costs ([-+.0-9e]*[0-9])"
    )
    for predicted, actual, cost in re.findall(cost_pattern, text):
        costs.setdefault(parse_name(actual), {})[parse_name(predicted)] = float(cost)
    return Policy.model_validate({"costs": costs}) if costs else None


def infer_form(parsed: ParsedRules) -> None:
    """Infer whether the rules are a first-match list or additive. Raise if they mix the two."""
    rules, directive = parsed.rules, parsed.prediction_directive
    if not rules and not parsed.form and not directive:
        raise parsed.make_error(1, "there is no rule. One reads like: IF income < 30000 THEN bad")
    are_points = all(
        _match_pattern(r"[-+−][0-9.]|[0-9.]+ points?\b", rule.result) for rule in rules
    )
    # A class label or a target value may also start with a minus sign.
    are_points &= any(_match_pattern(r"\+|\S+ points?\b", rule.result) for rule in rules)
    parsed.candidate_outcomes = {
        name
        for result in {rule.result for rule in rules[:1000]}
        for name in iterate_outcome_candidates(result)
    }
    if (directive and directive.by_total) or (are_points and not parsed.has_else):
        parsed.form = "points"
    for bound in parsed.bounds.values():
        if parsed.has_else:
            raise parsed.make_error(
                bound.line, "a bound applies to points, and these rules are a list."
            )
        parsed.form, parsed.target_kind = "points", "number"
    for rule, next_rule in zip(rules, [*rules[1:], None], strict=False):
        if rule.is_else and parsed.form == "points":
            raise parsed.make_error(rule.line, "points add up, so they have no ELSE.")
        if rule.is_else and next_rule:
            raise parsed.make_error(
                next_rule.line, f"no rule can follow the ELSE of line {rule.line}."
            )
        parsed.positive = parsed.positive or parse_rated_class(rule.result)
        if _match_pattern(r"[-+0-9.,e]++\s++on average\b", rule.result):
            parsed.target_kind = "number"
    if directive and directive.by_rule and parsed.form == "points":
        raise parsed.make_error(directive.line, "points predict by their total: `from 8 points`.")
    parsed.lacks_else = not parsed.form and not parsed.has_else
    parsed.lacks_answers = parsed.form == "points" and not directive
    has_fractions = any(re.fullmatch(_NON_INTEGER, text) for text in parsed.candidate_outcomes)
    parsed.predicts_classes = not parsed.target_kind and bool(
        directive or parsed.positive or not (parsed.form or has_fractions)
    )


def parse_rated_class(result: str) -> str | None:
    """Return the `bad` of `21% are bad`, or the `fraud = 1` of `21% have fraud = 1`, or None."""
    match = _match_pattern(_RATE_RESULT, _strip_evidence(result))
    return parse_name(match[1]) if match else None


def iterate_outcome_candidates(result: str) -> Iterator[str]:
    """Yield the possible class labels in `result`, the text after a THEN, most literal first."""
    result = _strip_evidence(result)
    if match := _match_pattern(rf"({QUOTED}){_STATISTICS_SUFFIX}", result):
        yield unquote_text(match[1])
        return
    if not re.search(rf"\s\s{_RATE}$", result):
        yield result
    yield re.sub(_STATISTICS_SUFFIX, "", result[:2000], count=1)


def _strip_evidence(result: str) -> str:
    prefix = _match_pattern(rf"(?:{_RATE_PREFIX})?(?:{QUOTED})?", result)
    match = re.compile(rf"(?<!\s){EVIDENCE}").search(result, prefix.end() if prefix else 0)
    return (result[: match.start()] if match else result)[:5000]


def extract_number_text(result: str) -> str:
    """Return the number in `result`, the text after a THEN, without its suffixes."""
    return re.sub(r"(?i)(\s+(on average|points?))?(\s+\(.*\))?[.,;]?$", "", result[:500], count=1)
