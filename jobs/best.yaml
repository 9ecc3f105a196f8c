# The most accurate ratings. Item rows and user rows err differently, so their blend beats both.
blend:
  - model: {name: deepae, rows: items}
  - model: {name: deepae, rows: users}
  - model: {name: deepae, rows: items, tied: true}
  - model: {name: deepae, rows: users, marker_decay: 0.15}
finish:
  times: true
