"""What is published of continuous variables: posteriors, expected readings, forecasts and surprise."""
