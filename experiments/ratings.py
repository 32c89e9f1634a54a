"""A recommender as multi-task learning: 2,972 students rate 1,128 lecturers, and each student is a task.

The data are InstEval, from ETH Zurich, in the R package lme4. In R:

    ratings <- with(lme4::InstEval, data.frame(student = s, lecturer = d, rating = y))
    write.csv(ratings, "ratings.csv", row.names = FALSE)
"""

import argparse

from rlsandbox import Comparison

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("path", help="ratings.csv")

results = Comparison(
    parser.parse_args().path, "rating", task="student", kind="regression", categories="lecturer", metric="mse"
).run()

print(results, end="\n\n")
errors = results.summary().query("metric == 'mse'").set_index("model")["mean"] ** 0.5
print(errors.sort_values().rename("RMSE").round(3).to_frame().to_string())
print(f"\nReport: {results.folder / 'report.html'}")
