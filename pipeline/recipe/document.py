"""Parse a recipe's YAML into plain data, recording the source line of each value.

Every scalar remains a string, so `007`, `no` and `1.10` are preserved as labels and column names.
pydantic converts those that an option needs as numbers.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from ...model import RulemillError
from ...model.core import limits
from ...model.core.errors import quote_text
from ...model.io.readers.servers import redact_argument, redact_passwords

KeyPath = tuple[Any, ...]
"""The keys and indices that lead to a value."""


@dataclass
class Document:
    """A recipe's data, with the origin of each value (`file:line` or a flag) for error messages."""

    name: str
    data: Any
    origins: dict[KeyPath, str] = field(default_factory=dict)
    _step_nodes: list[Any] = field(default_factory=list, init=False, repr=False)
    """The YAML nodes of the steps, so that an error in the YAML can name its step."""

    def __post_init__(self) -> None:
        self.data = redact_passwords(self.data)

    @staticmethod
    def read(path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                source = file.read(limits.RECIPE_BYTES.maximum + 1)
        except OSError as error:
            raise RulemillError(f"{path}: cannot read it: {error.strerror}") from None
        limits.RECIPE_BYTES.check_size(len(source), str(path))
        return Document.parse(source, str(path))

    @staticmethod
    def parse(source: str | bytes, name: str) -> "Document":
        document = Document(name, None)
        yaml = YAML(typ="safe", pure=True)
        # YAML allows duplicate anchors; the last applies
        yaml.composer.warn_double_anchors = False
        try:
            root = yaml.compose(source)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = f":{mark.line + 1}" if mark else ""
            problem = ", ".join(filter(None, [error.context, error.problem]))
            raise RulemillError(
                f"{name}{line}: this is not valid YAML: {problem}{_format_yaml_hint(error, source)}"
            ) from None
        except YAMLError as error:
            reason = str(error).splitlines()[0]
            raise RulemillError(
                f"{name}: cannot read it; save it as UTF-8 text ({reason})"
            ) from None
        except (ValueError, OverflowError, AssertionError) as error:
            # The parser raises these for an escape beyond Unicode and for an unknown %YAML version.
            raise RulemillError(f"{name}: this is not valid YAML: {error}") from None
        except RecursionError:
            limits.RECIPE_DEPTH.check_size(float("inf"), name)
            raise
        document.data = None if root is None else redact_passwords(document._convert_node(root, ()))
        return document

    def find_origin(self, key_path: KeyPath) -> str:
        """Return the origin of the value at `key_path`, or of its nearest recorded ancestor."""
        prefix: KeyPath = ()
        for key in key_path:
            # pydantic's error paths include union tags, which are not keys and are skipped.
            if (*prefix, key) in self.origins:
                prefix = (*prefix, key)
        return self.origins.get(prefix, self.name)

    def _format_location(self, node: Any) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def _format_step_prefix(self, node: Any) -> str:
        """Return `step "ID": ` if `node` is inside a step that has an id or a stage, else ""."""
        stage_counts = Counter[str]()
        for step in self._step_nodes:
            scalars = {
                key.value: value.value
                for key, value in step.value
                if isinstance(key.value, str) and isinstance(value.value, str)
            }
            step_id = scalars.get("id") or generate_step_id(scalars.get("stage", ""), stage_counts)
            if step_id and step.start_mark.index <= node.start_mark.index < step.end_mark.index:
                return f"step {quote_text(step_id)}: "
        return ""

    def _convert_node(self, node: Any, key_path: KeyPath) -> Any:
        self.origins.setdefault(key_path, self._format_location(node))
        limits.RECIPE_DEPTH.check_size(len(key_path), self._format_location(node))
        limits.RECIPE_VALUES.check_size(len(self.origins), self._format_location(node))
        if isinstance(node, SequenceNode):
            if key_path == ("steps",):
                self._step_nodes = [item for item in node.value if isinstance(item, MappingNode)]
            return [self._convert_node(item, (*key_path, i)) for i, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            mapping = {}
            for key, (key_node, value) in self._collect_entries(node, {}, 0).items():
                self.origins[*key_path, key] = self._format_location(key_node)
                mapping[key] = self._convert_node(value, (*key_path, key))
            return mapping
        in_list = bool(key_path) and isinstance(key_path[-1], int)
        is_null = node.tag == "tag:yaml.org,2002:null" and not (in_list and node.value)
        return None if is_null else node.value

    def _collect_entries(
        self, node: Any, merge_cache: dict[int, Any], depth: int
    ) -> dict[str, tuple[Any, Any]]:
        """Return a mapping's key and value nodes by key, including those merged by `<<`."""
        limits.RECIPE_DEPTH.check_size(depth, self._format_location(node))
        entries, inherited = {}, {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise RulemillError(
                    f"{self._format_location(key)}: a key must be text; put it in quotes"
                )
            if key.tag == "tag:yaml.org,2002:merge":
                for merge_source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(merge_source, MappingNode):
                        raise RulemillError(f"{self._format_location(key)}: `<<` takes a mapping")
                    if id(merge_source) not in merge_cache:
                        merge_cache[id(merge_source)] = self._collect_entries(
                            merge_source, merge_cache, depth + 1
                        )
                    inherited = merge_cache[id(merge_source)] | inherited
            elif key.value in entries:
                first_line = entries[key.value][0].start_mark.line + 1
                raise RulemillError(
                    f"{self._format_location(key)}: {self._format_step_prefix(key)}duplicate "
                    f"key {quote_text(key.value)}; "
                    f"it is already on line {first_line}"
                )
            else:
                entries[key.value] = key, value
        return inherited | entries


def generate_step_id(stage: str, stage_counts: Counter[str]) -> str:
    """Return the next default id (`export`, then `export-2`), and update `stage_counts`."""
    stage_counts[stage] += 1
    return f"{stage}-{stage_counts[stage]}" if stage and stage_counts[stage] > 1 else stage


def _format_yaml_hint(error: MarkedYAMLError, source: str | bytes) -> str:
    """Return advice on the character at which the parser stopped, or at which its token starts."""
    text = source if isinstance(source, str) else source.decode(errors="replace")
    if ":\u00a0" in text or "-\u00a0" in text:
        return ". It has no-break spaces, as text copied from a web page does; type plain ones."
    marks = filter(None, (error.problem_mark, error.context_mark))
    characters = [mark.buffer[mark.pointer] for mark in marks]
    if characters[:1] == ["\t"]:
        return ". Indent with spaces, not tabs."
    return '. Write * in quotes, as "*".' if "*" in characters else ""


Settings = Mapping[str, Any] | Iterable[str]
"""Option overrides: values by `ID.OPTION`, or `ID.OPTION=VALUE` strings with YAML values."""
Setting = tuple[str, Any, str]
"""`ID.OPTION`, its value, and its origin for error messages."""


def parse_settings(settings: Settings) -> list[Setting]:
    """Return each setting's key, its value, and its origin for error messages."""
    if isinstance(settings, Mapping):
        return [(key, redact_passwords(value), f"--set {key}") for key, value in settings.items()]
    entries = []
    for text in map(redact_argument, settings):
        key, equals, value = text.partition("=")
        if "://" in text:  # errors quote the setting, which may contain a password
            value, text = redact_passwords(value), key.partition("://")[0]
        if not equals:
            raise RulemillError(f"--set {text}: write it as ID.OPTION=VALUE")
        is_yaml = value[:1] in "[{\"'" or value in ("null", "~")
        parsed = Document.parse(value, f"--set {text}").data if is_yaml else value
        entries.append((key.strip(), parsed, f"--set {text}"))
    return entries
