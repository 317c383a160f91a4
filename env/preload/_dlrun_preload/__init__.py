"""The warm parent of --preload. launcher/agent/preload/warm_parent.hpp describes what it and the agent say."""
