"""llama.cpp in a guest with --gpu, beside the same build run plainly on the host."""
