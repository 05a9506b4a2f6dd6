"""What an operator watches and announces."""
