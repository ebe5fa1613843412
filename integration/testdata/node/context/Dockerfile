ARG IMAGE
FROM $IMAGE
ARG WORD
COPY greeting /
RUN echo $WORD >>/greeting
