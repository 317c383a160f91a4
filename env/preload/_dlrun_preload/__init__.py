"""The fork server and the standbys. launcher/features/preload describes what they and the agent say."""
