# NEO4J_PASSWORD=... docker compose up -d          Neo4j and the dashboard
# NEO4J_PASSWORD=... docker compose up -d neo4j    Neo4j alone
# NEO4J_PASSWORD=... TRAVELREC_TOKEN=... docker compose up -d api    Neo4j and the HTTP server
services:
  neo4j:
    image: neo4j:2026.10.2-community
    # The image's own NEO4J_AUTH cannot hold a password with a slash, and prints one that it refuses.
    command: ["bash", "-c", 'neo4j-admin dbms set-initial-password -- "$$PASSWORD" && exec neo4j console']
    environment:
      PASSWORD: ${NEO4J_PASSWORD:?Set NEO4J_PASSWORD to a password of at least 8 characters}
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_dbms_fleet__manager_enabled: "false"
      NEO4J_server_fleet__discovery_enabled: "false"
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_server_memory_pagecache_size: 1g
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    volumes:
      - neo4j-data:/data
    healthcheck:
      test: ["CMD-SHELL", 'NEO4J_USERNAME=neo4j NEO4J_PASSWORD="$$PASSWORD" cypher-shell "RETURN 1"']
      interval: 10s
      timeout: 20s
      retries: 12
      start_period: 30s
    restart: unless-stopped

  dashboard: &travelrec
    build: .
    environment: &store
      TRAVELREC_NEO4J_URI: bolt://neo4j:7687
      NEO4J_PASSWORD: ${NEO4J_PASSWORD}
    ports:
      - 127.0.0.1:8501:8501
    volumes:
      - workspace:/home/travelrec/workspace
    depends_on:
      neo4j:
        condition: service_healthy
    restart: unless-stopped

  api:
    <<: *travelrec
    profiles: [api]
    command: ["travelrec", "serve", "--host", "0.0.0.0"]
    environment:
      <<: *store
      TRAVELREC_TOKEN: ${TRAVELREC_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000

volumes:
  neo4j-data:
  workspace:
