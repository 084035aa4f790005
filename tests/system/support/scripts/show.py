"""Prints its arguments and environment as one line of JSON, and a line on standard error."""

import json
import os
import sys

os.write(1, json.dumps({"argv": sys.argv, "name": __name__, **os.environ}).encode() + b"\n")
os.write(2, f"warning from {os.environ['RANK']}\n".encode())
