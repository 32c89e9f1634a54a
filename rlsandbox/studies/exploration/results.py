"""The clusters and maps of a table that has no target."""

from typing import Any

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports import formatting
from rlsandbox.reports.report import Chart, Gallery, ReportTable
from rlsandbox.studies.exploration.stored import Clusters, Map
from rlsandbox.studies.previews import Previews
from rlsandbox.studies.table_results import TableDetails, TableResults

K_MEANS, PCA, AUTOENCODER = "k-means", "pca", "autoencoder"
_MAP_MEASURES = ["explained_variance", "reconstruction_error"]
# Kaufman and Rousseeuw's (1990) reading of a mean silhouette: above each bound, the structure is as named.
_STRUCTURE = {0.7: "strong", 0.5: "reasonable", 0.25: "weak", -np.inf: "too faint to count as real"}


class ExplorationResults(TableResults):
    study = "exploration"
    csv_names = ("summary.csv", "clusters.csv")

    def silhouettes(self) -> pd.Series:
        """The mean silhouette for each k that was tried."""
        run = self._finished().get(K_MEANS)
        points = dict(run.metrics.series["clusters/silhouette"]) if run else {}
        return pd.Series(points, name="silhouette", dtype=float).rename_axis("k")

    def summary(self) -> pd.DataFrame:
        """k and its silhouette, and each map's explained variance and reconstruction error."""
        rows: list[dict[str, Any]] = [
            {"method": method, **found.model_dump(include=set(_MAP_MEASURES))} for method, found in self._maps().items()
        ]
        if not (silhouettes := self.silhouettes()).empty:
            rows.insert(0, {"method": K_MEANS, "k": silhouettes.idxmax(), "silhouette": silhouettes.max()})
        return pd.DataFrame(rows, columns=["method", "k", "silhouette", *_MAP_MEASURES]).astype({"k": "Int64"})

    def clusters(self) -> pd.DataFrame:
        """Each row of data in the table's order, counted from 1: its cluster, its place on each map, and its files."""
        run = self._finished().get(K_MEANS)
        columns = {"cluster": Clusters.of(run).labels} if run else {}
        for method, found in self._maps().items():
            columns |= {f"{method}_{axis + 1}": found.points[:, axis] for axis in range(2)}
        frame = pd.DataFrame(columns)
        frame.insert(0, "row", frame.index + 1)
        return pd.concat([frame, pd.DataFrame(self._previews().files(frame.index))], axis="columns")

    def title(self) -> str:
        return f"Exploring {TableDetails.of(self.manifest).table}"

    def findings(self) -> list[str]:
        sentences = []
        if not (silhouettes := self.silhouettes()).empty:
            best = silhouettes.max()
            reading = f"so the structure is {next(word for bound, word in _STRUCTURE.items() if best > bound)}"
            if Clusters.of(self._finished()[K_MEANS]).examples:
                reading = "but in an embedding's many dimensions even clear clusters score low. Judge by the examples"
            sentences.append(
                f"{silhouettes.idxmax()} clusters fit best, of 2 to {silhouettes.index[-1]}. "
                f"Their silhouette is {best:.2f}, {reading}."
            )
        if kept := [f"{found.explained_variance:.0%} by {method}" for method, found in self._maps().items()]:
            sentences.append(f"Two dimensions keep this much of the variance: {formatting.listed(kept)}.")
        return sentences

    def main_table(self) -> ReportTable:
        cells = self.summary().astype(object).map(_cell).rename(columns=lambda name: name.replace("_", " "))
        caption = "The reconstruction error is the mean squared error of a standardised cell, rebuilt from the map."
        return ReportTable("Methods", caption, cells)

    def other_tables(self) -> list[ReportTable]:
        if (run := self._finished().get(K_MEANS)) is None:
            return self.accounts()
        found = Clusters.of(run)
        clusters, sizes = np.unique(found.labels, return_counts=True)
        rows = [[name, *map(_cell, values)] for name, values in [("(rows)", sizes), *found.typical]]
        cells = pd.DataFrame(rows, columns=["column", *(f"cluster {cluster}" for cluster in clusters)])
        return [ReportTable("Clusters", "Each column's mean, or its commonest category.", cells), *self.accounts()]

    def charts(self) -> list[Chart]:
        from rlsandbox.studies.exploration.figures import map_figure, silhouette_figure

        charts = []
        if maps := self._maps():
            labels = self.clusters().get("cluster")
            charts.append(Chart("maps", "Each point is a row, marked by its cluster.", map_figure(maps, labels)))
        if not (silhouettes := self.silhouettes()).empty:
            charts.append(Chart("silhouettes", "k is chosen by the highest point.", silhouette_figure(silhouettes)))
        return charts

    def galleries(self) -> list[Gallery]:
        if (run := self._finished().get(K_MEANS)) is None:
            return []
        found, previews = Clusters.of(run), self._previews()
        return [
            Gallery(
                f"Cluster {cluster}",
                f"Those nearest to its centre, of {size:,} rows.",
                [(previews.exhibits(row), "") for row in rows],
            )
            for cluster, size, rows in zip(*np.unique(found.labels, return_counts=True), found.examples, strict=False)
        ]

    def csv_files(self) -> dict[str, pd.DataFrame]:
        return {"summary.csv": self.summary(), "clusters.csv": self.clusters()}

    def _finished(self) -> dict[str, RunRecord]:
        if len({series.group.learner for series in self.series}) < len(self.series):
            raise InputError("These folders explore different tables, or with different settings. Read them apart.")
        return {series.learner: run for series in self.series for run in series.scored}

    def _previews(self) -> Previews:
        return Previews.find(self.folders, self.series[0].group.protocol.inputs["data"] if self.series else "")

    def _maps(self) -> dict[str, Map]:
        return {method: Map.of(run) for method, run in self._finished().items() if method != K_MEANS}


def _cell(value: Any) -> str:
    return "-" if pd.isna(value) else formatting.number(value) if isinstance(value, float) else str(value)
