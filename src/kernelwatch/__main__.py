import sys

from kernelwatch.cli import main

sys.exit(main())
