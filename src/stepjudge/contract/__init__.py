"""What the judge is given and what it answers: jobs, errors, verdicts and the API's views."""
