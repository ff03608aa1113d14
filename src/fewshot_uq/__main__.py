import sys

from fewshot_uq.cli import main

sys.exit(main())
