"""What `init` chooses for a user's images, and how long that will take."""
