FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY capacity capacity
COPY dashboard dashboard
RUN python -m venv /opt/headroom && /opt/headroom/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.12-slim
COPY --from=build /opt/headroom /opt/headroom
RUN useradd --uid 10001 --create-home headroom && install -d -o headroom /data
ENV PATH=/opt/headroom/bin:$PATH HEADROOM_DATA_DIR=/data MPLCONFIGDIR=/tmp/matplotlib PYTHONUNBUFFERED=1
USER 10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["headroom"]
CMD ["serve", "--bind", "0.0.0.0:8000"]
