# After history.jsonl, release 0.1.0 saved 0.1.0.bin, and its worker wrote the topics in 0.1.0.json. format2.bin is from
# the last code whose rows had no journal. Never regenerate them.
model: ../format1/model.yaml
time: {slice: 1m}
publish: {variables: [health], smooth: 1}
surprise: true
alerts:
  broken: {when: health=failed, raise: 0.9, clear: 0.5}
