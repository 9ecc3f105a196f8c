# The most accurate ratings: item rows and user rows err differently, so their blend beats both.
blend:
  - model: {name: deepae, rows: items}
  - model: {name: deepae, rows: users}
  - model: {name: deepae, rows: items, centre: mean}
finish:
  times: true
