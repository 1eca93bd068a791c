# state.bin is what the first release of format 1 saved after history.jsonl. Never regenerate it once released.
model: model.yaml
time: {slice: 1m}
publish: {variables: [health], smooth: 1}
