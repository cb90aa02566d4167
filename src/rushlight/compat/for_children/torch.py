"""What `import torch` finds in a child process of `rushlight run`. It puts Rushlight in its own place."""

import sys

import rushlight

del sys.modules[__name__]
rushlight.install()
