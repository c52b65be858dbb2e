"""The base of every recommender: eligibility, policies, ranks and lists."""
