FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/warren ./cmd/warren \
 && mkdir /out/data

FROM scratch
COPY --from=build /out/warren /usr/local/bin/warren
# A volume that is mounted here, for --data, gets this owner.
COPY --from=build --chown=65532:65532 /out/data /var/lib/warren
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 5672 15672
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["warren", "ping"]
# Like RabbitMQ's image, it listens on every address and lets guest in from anywhere.
# A container's command is added to these arguments, and can override them.
ENTRYPOINT ["warren", "serve", "--amqp", ":5672", "--http", ":15672", "--remote-guest"]
