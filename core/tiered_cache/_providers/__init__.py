"""What is known of providers: their clients, credentials, settings and replies."""
