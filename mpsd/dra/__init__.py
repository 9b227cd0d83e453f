"""The DRA driver: shares of any size, which the scheduler counts and CDI hands over."""
