FROM python:3.14-slim
COPY pyproject.toml constraints.txt README.md /source/
COPY travelrec /source/travelrec
COPY ingest /source/ingest
COPY dashboard /source/dashboard
# torch's CPU build first, which spares 3.5 GB of CUDA.
RUN pip install --no-cache-dir --constraint /source/constraints.txt --no-deps torch \
        --index-url https://download.pytorch.org/whl/cpu \
    && pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --create-home travelrec
USER travelrec
RUN mkdir /home/travelrec/workspace
ENV TRAVELREC_HOME=/home/travelrec/workspace STREAMLIT_SERVER_HEADLESS=true
# Inside the container it listens on every interface; Compose publishes the port on 127.0.0.1 alone.
CMD ["travelrec", "dashboard", "--address", "0.0.0.0"]
