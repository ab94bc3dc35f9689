tools:
  refund:
    once: {by: [order_id]}
  get_weather:
    effect: read
mcp:
  weather:
    url: http://127.0.0.1:8000/mcp  # mcp_weather.py
