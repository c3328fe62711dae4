import sys

from benchmarks import comparison, scaling
from benchmarks.measuring import hardware

print(hardware())
for name in sys.argv[1:] or ["comparison", "scaling"]:
    print()
    {"comparison": comparison, "scaling": scaling}[name].main()
