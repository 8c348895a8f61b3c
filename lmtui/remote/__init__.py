"""A model behind llama-server, vLLM or SGLang."""
