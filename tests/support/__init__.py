"""What the tests run against: a loopback model provider and real Redis servers."""
