import os

from nerdist.runtime import configure_libraries

# Runs before any test module imports torch, Ray or MLflow, which read some of these variables on import.
configure_libraries()
# A Ray call after a test has disconnected could otherwise start another Ray, with Ray's own network defaults.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
