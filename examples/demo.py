"""`make demo`: train, show the accuracy beside the baseline's, and list one user's top ten.

python examples/demo.py [RATINGS [OPTION...]]
"""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd


def run(*arguments):
    print(f"\n$ {' '.join(arguments).removeprefix('-m ')}", flush=True)
    if status := subprocess.run([sys.executable, *arguments]).returncode:
        sys.exit(status)


out = time.strftime("runs/demo-%Y%m%d-%H%M%S")
data = sys.argv[1:]
if not data:
    print("These ratings are synthetic. For your own: make demo RATINGS=file")
    run(str(Path(__file__).with_name("synthetic.py")), "data/synthetic")
    data = ["data/synthetic/ratings.csv", "--items", "data/synthetic/items.csv"]
run("-m", "distrec", "train", *data, "--split", "random", "--out", out)
run("-m", "distrec", "evaluate", out)
users = pd.read_parquet(f"{out}/data/users.parquet").sort_values("train")
run("-m", "distrec", "recommend", out, f"--user={users['id'].iloc[len(users) // 2]}")
