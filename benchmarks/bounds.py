"""The cores and memory that a command really uses under --nprocs and --mem-mb.

python benchmarks/bounds.py BIDS_DIR OUT_DIR LEVEL [brainsage options]
"""

import resource
import sys

import common

seconds, peak = common.brainsage(*sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
common.row("seconds", "mean cores", "peak MB")
common.row(seconds, (used.ru_utime + used.ru_stime) / seconds, round(peak * 1e9 / 2**20))
