"""The script that SageMaker runs."""

import sys

from treadle.sagemaker import main

if __name__ == "__main__":
    sys.exit(main())
