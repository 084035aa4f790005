# From the top of the repository:
#   docker build -f deploy/docker/cpu.Dockerfile -t elastic-train:0.1.0 .
ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        gcc libc6-dev cmake ninja-build pkg-config dpkg-dev libcurl4-openssl-dev libjansson-dev \
        libsodium-dev liblmdb-dev libxxhash-dev libzip-dev zlib1g-dev libdnnl-dev libjpeg-dev \
        libpng-dev libwebp-dev libtiff-dev libssl-dev libmicrohttpd-dev libarchive-dev
WORKDIR /source
COPY . .
RUN cmake -B build -G Ninja -DBUILD_TESTING=OFF -DELASTIC_CUDA=OFF && cmake --build build && \
    cd build && cpack -G DEB && mv elastic-train_*.deb /elastic-train.deb

FROM ${BASE}
# The example's data takes 30 MB. --build-arg EXTRA_PACKAGES= leaves it out.
ARG EXTRA_PACKAGES=dataset-fashion-mnist
COPY --from=build /elastic-train.deb /tmp/
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /tmp/elastic-train.deb etcd-server ca-certificates ${EXTRA_PACKAGES} && \
    rm -rf /tmp/elastic-train.deb /var/lib/apt/lists/* && \
    groupadd --gid 10001 elastic && \
    useradd --uid 10001 --gid 10001 --home-dir /work --no-create-home elastic && \
    install --directory --owner elastic --group elastic /work
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /work
EXPOSE 9400
ENTRYPOINT ["elastic-agent"]
