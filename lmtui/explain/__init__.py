"""Why a model gave an answer, and how sure it is: context attribution and semantic entropy."""
