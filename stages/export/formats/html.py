"""The report as one web page."""

import re

from markupsafe import Markup

from ....model import RuleSet
from ....model.audit import Audit
from ....model.core.errors import quote_text
from ....model.syntax.conditions import format_title
from ....pipeline import Format
from ..report.audit import build_audit_sections
from ..report.blocks import ReportBlock, get_block_type
from ..report.sections import build_sections
from ..templating import render_template
from .svg import render_svg


class Html(Format):
    """The report as one page that needs no network: for a screen, a phone or paper."""

    name = "html"
    allows_transforms = True

    def render(self, rules: RuleSet) -> str:
        return self._render_page(format_title(rules), build_sections(rules))

    def render_audit(self, audit: Audit) -> str:
        return self._render_page(
            audit.create_formatter().format_title(), build_audit_sections(audit)
        )

    def _render_page(self, title: str, sections: dict[str, list[ReportBlock]]) -> str:
        return render_template(
            "report.html.j2",
            title=title,
            sections=sections,
            kind=get_block_type,
            shown=escape_control_characters,
            picture=lambda diagram: Markup(render_svg(diagram)),
        )


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, since a browser would hide them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: quote_text(match[0])[1:-1], text)
