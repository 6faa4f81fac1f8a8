"""The sandbox for user templates, which restricts their access and limits their work."""

from collections.abc import Iterable, Sized
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from ...model.core import limits
from ...model.core.formatting import measure_width, pad_right
from ...model.core.names import format_name, format_outcome_name
from .templating import FILTERS, JINJA_SETTINGS

_MAX_RESULT_SIZE = 10_000_000  # items or bits from one operator; far above normal use
_STEPS_PER_CALL = 10  # loop iterations that take as long as one call


def compile_sandboxed_template(source: str, autoescape: bool) -> Template:
    """Compile a user's template. Render it only once, since its step count is never reset."""
    sandbox = _Sandbox(autoescape)
    return sandbox.from_string(
        _LimitInstrumenter().visit(sandbox.parse(source)).set_environment(sandbox)
    )


class _Sandbox(ImmutableSandboxedEnvironment):
    """Limits steps rather than time, so that the limits do not depend on the machine."""

    intercepted_binops = frozenset({"+", "*", "**"})

    def __init__(self, autoescape: bool) -> None:
        super().__init__(autoescape=autoescape, **JINJA_SETTINGS)
        self.step_count = 0

        # A filter that takes the context is not run while the template is compiled.
        @pass_context
        def count_iterations(_: Context, items: Iterable[Any]) -> Sized:
            sized = items if isinstance(items, Sized) else list(items)
            self._add_steps(len(sized))
            return sized

        self.filters |= {**FILTERS, "name": format_name, "outcome": format_outcome_name}
        self.filters |= {"padded": pad_right, "width": measure_width}
        self.filters |= {
            "_count_iterations": count_iterations,
            "_check_text_size": _check_text_size,
        }

    def get_template(self, *_: Any, **__: Any) -> Any:
        raise SecurityError("a template cannot include, import or extend another file")

    select_template = get_template

    def _add_steps(self, steps: int) -> None:
        self.step_count += steps
        limits.TEMPLATE_STEPS.check_size(self.step_count, "it runs too long")

    def call(self, context: Context, function: Any, /, *args: Any, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        self._add_steps(_STEPS_PER_CALL)
        return super().call(context, function, *args, **options)

    def concat(self, pieces: Iterable[str]) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Join the output of the template, a macro or a block, and enforce the size limit."""
        chunks, size = [], 0
        for piece in pieces:
            size += len(piece)
            limits.TEMPLATE_TEXT.check_size(size, "it writes too much")
            chunks.append(piece)
        return "".join(chunks)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if _estimate_result_size(operator, left, right) > _MAX_RESULT_SIZE:
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


class _LimitInstrumenter(NodeTransformer):
    """Wraps each loop's iterable, and each result of `~`, in a filter that enforces a limit."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        node.iter = _wrap_in_filter(node.iter, "_count_iterations")
        return self.generic_visit(node)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _wrap_in_filter(node, "_check_text_size")


def _wrap_in_filter(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _check_text_size(text: str) -> str:
    limits.TEMPLATE_TEXT.check_size(len(text), "it writes too much")
    return text


def _estimate_result_size(operator: str, left: Any, right: Any) -> int:
    """Estimate the number of items or bits in the result of `operator`."""
    if isinstance(left, int) and isinstance(right, int):
        return left.bit_length() * right if operator == "**" else left.bit_length()
    if operator == "+":
        return sum(len(side) for side in (left, right) if isinstance(side, Sized))
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, Sized) and isinstance(times, int):
            return len(repeated) * times
    return 0
