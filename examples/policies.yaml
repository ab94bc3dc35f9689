tools:
  get_weather:
    effect: read
