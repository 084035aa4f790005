# From the top of the repository:
#   docker build -f deploy/docker/cuda.Dockerfile -t elastic-train:0.1.0-cuda .
ARG CUDA=13.0.1
# The release that the code is written against, in place of whichever the base image has.
ARG NCCL=2.28.9-1+cuda13.0

FROM nvidia/cuda:${CUDA}-cudnn-devel-ubuntu24.04 AS build
ARG NCCL
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        --allow-change-held-packages --allow-downgrades libnccl2=${NCCL} libnccl-dev=${NCCL} g++ \
        gcc libc6-dev cmake ninja-build pkg-config dpkg-dev libcurl4-openssl-dev libjansson-dev \
        libsodium-dev liblmdb-dev libxxhash-dev libzip-dev zlib1g-dev libdnnl-dev libjpeg-dev \
        libpng-dev libwebp-dev libtiff-dev libssl-dev libmicrohttpd-dev libarchive-dev
WORKDIR /source
COPY . .
RUN cmake -B build -G Ninja -DBUILD_TESTING=OFF -DELASTIC_CUDA=ON && cmake --build build && \
    cd build && cpack -G DEB && mv elastic-train_*.deb /elastic-train.deb

FROM nvidia/cuda:${CUDA}-cudnn-runtime-ubuntu24.04
ARG NCCL
# The example's data takes 30 MB. --build-arg EXTRA_PACKAGES= leaves it out.
ARG EXTRA_PACKAGES=dataset-fashion-mnist
COPY --from=build /elastic-train.deb /tmp/
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        --allow-change-held-packages --allow-downgrades libnccl2=${NCCL} \
        libibverbs1 ibverbs-providers \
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
