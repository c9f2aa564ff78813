"""Risk: the paper's CNN on the paper's task.

`gridplug train` with `index = "nodal"` on `ieee39-wind-risk` samples 70,000 distinct cases from the
paper's 1,229,580: 50,000 for training, 10,000 for validation and 10,000 for testing. The input
matrix, learning rate and epoch were selected on the validation split. The test split is scored
once, after one training run. As in the paper, a test case may have the same three outaged branches
as a training case at another load or wind level. The paper reports its best of many runs.
"""

import tempfile
from pathlib import Path

import numpy as np

import gridplug
from benchmarks.common import format_table, write_page
from gridplug_risk.ratings import NUMERALS


def format_confusion_matrix(counts):
    header = ["True rating", *(f"Rated {numeral}" for numeral in NUMERALS), "Right"]
    return format_table(
        header,
        [
            [
                numeral,
                *(f"{count:,}" for count in row),
                f"{row[rating_index] / sum(row):.2%}" if sum(row) else "",
            ]
            for rating_index, (numeral, row) in enumerate(
                zip(NUMERALS, np.asarray(counts), strict=True)
            )
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        nodal = {"plugins.risk.index": "nodal"}
        path = Path(directory) / "cnn.h5"
        scores = gridplug.train("ieee39-wind-risk", "risk", path, overrides=nodal, workers=1).scores
    rows = [
        ["The CNN", f"{scores['error']:.2%}", "0.10%"],
        ["IV if a bus is cut off, else I", f"{scores['error_of_is_a_bus_cut_off']:.2%}", ""],
        ["Always the commonest rating", f"{scores['error_of_commonest_rating']:.2%}", ""],
    ]
    write_page(
        format_table(["Method", "Test error", "Target"], rows),
        format_confusion_matrix(scores["confusion"]),
        libraries=["torch"],
    )
