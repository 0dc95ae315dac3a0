format: 1
environment: torch2.13-cpu
artifact: toy_schedule
records:
- name: toy_schedule
  form: json
  function: activation
  content:
  - sigmoid
  - mul
complete: true
