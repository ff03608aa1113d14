"""The HTML page of whole-network experiments."""

from collections.abc import Sequence

from fewshot_uq.report.networks.figures import network_plots
from fewshot_uq.report.networks.rows import MethodRow
from fewshot_uq.report.networks.table import NetworkTable
from fewshot_uq.report.page import Origin, html_page, machine_lines, section


def _origin(row: MethodRow) -> Origin:
    data = row.data["train"]
    lines = {"Data": f"{data['name']}, fingerprint {data['fingerprint']}"}
    lines |= machine_lines(row.first.result.environment)
    return Origin(row.folder.absolute().name, lines, row.record.as_json())


def network_page(tables: Sequence[NetworkTable]) -> str:
    sections = [section(table.title, table, network_plots(table)) for table in tables]
    by_folder = {row.folder: row for table in tables for row in table.rows}
    return html_page("Whole-network report", sections, list(map(_origin, by_folder.values())))
