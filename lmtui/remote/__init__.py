"""A model behind a server: llama-server, vLLM, SGLang, Ollama or any OpenAI-compatible one."""
