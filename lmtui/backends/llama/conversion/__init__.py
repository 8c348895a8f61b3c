"""From a safetensors checkpoint to a quantized GGUF file, without PyTorch."""
