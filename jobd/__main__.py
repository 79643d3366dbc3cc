import sys

from jobd.cli.main import main

sys.exit(main())
