import sys

from benchmarks import comparison, decisions, groups, publishing, scaling, scores, searching, survey, waiting
from benchmarks.measuring import hardware

PARTS = {
    "comparison": comparison.main,
    "publishing": publishing.main,
    "scores": scores.main,
    "decisions": decisions.main,
    "groups": groups.main,
    "fitting": scaling.fitting,
    "applying": scaling.applying,
    "auditing": waiting.scores,
    "regression": waiting.regression,
    "matching": waiting.matching,
    "searching": searching.main,
    "survey": survey.main,
}

print(hardware())
for name in sys.argv[1:] or PARTS:
    print()
    PARTS[name]()
