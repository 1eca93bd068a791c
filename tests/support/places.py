from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
MODELS = ROOT / "benchmarks/models"
