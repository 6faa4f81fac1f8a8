"""The report sections of an audit."""

from ....model.audit import Audit
from .blocks import Caption, Listing, ReportBlock, WarningBlock


def build_audit_sections(audit: Audit) -> dict[str, list[ReportBlock]]:
    formatter = audit.create_formatter()
    verdict = formatter.format_verdict()
    sections: dict[str, list[ReportBlock]] = {
        "Summary": [WarningBlock(verdict) if audit.shifts or audit.rules.stale else verdict]
    }
    for name, (remark, table) in formatter.build_sections().items():
        sections[name] = [Listing(remark) if "\n" in remark else Caption(remark)] if remark else []
        if table:
            sections[name].append(table)
    return sections
