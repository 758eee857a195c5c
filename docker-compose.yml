services:
  estimand:
    build: .
    ports:
      # Remove "127.0.0.1:" to let other machines connect.
      - "127.0.0.1:8000:8000"
    environment:
      # Left empty, a key is generated: docker compose exec estimand cat /data/estimand.db.key
      ESTIMAND_API_KEY: ${ESTIMAND_API_KEY:-}
      ESTIMAND_READ_KEY: ${ESTIMAND_READ_KEY:-}
    volumes:
      - data:/data
    restart: unless-stopped

volumes:
  data:
