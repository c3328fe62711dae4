import sys

from benchmarks import comparison, scaling
from benchmarks.measuring import hardware

PARTS = {"comparison": comparison.main, "fitting": scaling.fitting, "applying": scaling.applying}

print(hardware())
for name in sys.argv[1:] or PARTS:
    print()
    PARTS[name]()
