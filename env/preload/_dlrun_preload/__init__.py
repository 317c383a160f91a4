"""The fork server of --preload. launcher/features/preload/fork_server.hpp describes what it and the agent say."""
