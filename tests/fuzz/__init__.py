"""libFuzzer targets; docs/internals/fuzzing.md describes them."""
