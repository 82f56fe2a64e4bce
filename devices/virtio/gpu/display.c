/* Images, and the one screen that shows an image or a blob in the guest's RAM. */
#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/firmware/display.h"
#include "devices/virtio/gpu/private.h"

/* Each has four bytes a pixel, and comes with alpha and without. */
static const struct format {
    uint32_t ids[2];
    uint8_t blue, green, red;
} formats[] = {
    {{1, 2}, 0, 1, 2},
    {{3, 4}, 3, 2, 1},
    {{67, 134}, 2, 1, 0},
    {{121, 68}, 1, 2, 3},
};

static const struct format *format_find(uint32_t id)
{
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (formats[i].ids[0] == id || formats[i].ids[1] == id)
            return &formats[i];
    return NULL;
}

static bool picture_is_valid(struct gpu_picture picture)
{
    return format_find(picture.format) && picture.width && picture.width <= GPU_MAX_SIDE &&
           picture.height && picture.height <= GPU_MAX_SIDE &&
           picture.stride >= picture.width * GPU_PIXEL_SIZE &&
           (uint64_t)picture.stride * picture.height <= GPU_MAX_IMAGE_BYTES;
}

static bool picture_holds(struct gpu_picture picture, struct gpu_rectangle area)
{
    return (uint64_t)area.x + area.width <= picture.width &&
           (uint64_t)area.y + area.height <= picture.height;
}

/* Copies rows that lie `stride` apart in `list`, in one walk over its pieces. */
static bool rows_gather(uint8_t *to, uint64_t to_stride, const struct dma_list *list,
                        uint64_t offset, uint64_t stride, struct gpu_rectangle area)
{
    uint64_t row_size = (uint64_t)area.width * GPU_PIXEL_SIZE, piece_at = 0;
    if (offset > list->size || (area.height - 1) * stride + row_size > list->size - offset)
        return false;
    const uv_buf_t *piece = list->buffers;
    for (uint32_t y = 0; y < area.height; y++, to += to_stride, offset += stride) {
        for (uint64_t done = 0, part; done < row_size; done += part) {
            while (offset + done - piece_at >= piece->len)
                piece_at += piece++->len;
            uint64_t inside = offset + done - piece_at;
            part = min_u64(piece->len - inside, row_size - done);
            memcpy(to + done, piece->base + inside, part);
        }
    }
    return true;
}

enum gpu_answer gpu_image_create(struct gpu *gpu, uint32_t id, struct gpu_picture picture,
                                 struct gpu_resource **created)
{
    picture.stride = picture.width * GPU_PIXEL_SIZE;
    picture.offset = 0;
    if (!picture_is_valid(picture))
        return GPU_BAD_PARAMETER;
    size_t size = (size_t)picture.stride * picture.height;
    uint8_t *pixels = size > GPU_MAX_IMAGE_BYTES - gpu->image_bytes ? NULL : calloc(1, size);
    enum gpu_answer answer =
        pixels ? gpu_resource_add(gpu, id, GPU_IMAGE, created) : GPU_OUT_OF_MEMORY;
    if (answer != GPU_OK) {
        free(pixels);
        return answer;
    }
    (*created)->picture = picture;
    (*created)->pixels = pixels;
    gpu->image_bytes += size;
    return GPU_OK;
}

enum gpu_answer gpu_image_update(struct gpu_resource *image, struct gpu_rectangle area,
                                 uint64_t offset)
{
    if (image->kind == GPU_GUEST_BLOB) /* the screen reads it where it is */
        return GPU_OK;
    if (image->kind != GPU_IMAGE || !picture_holds(image->picture, area))
        return GPU_BAD_PARAMETER;
    if (!area.width || !area.height)
        return GPU_OK;
    uint64_t stride = image->picture.stride;
    uint8_t *corner = image->pixels + area.y * stride + (uint64_t)area.x * GPU_PIXEL_SIZE;
    return rows_gather(corner, stride, &image->backing, offset, stride, area) ? GPU_OK
                                                                              : GPU_BAD_PARAMETER;
}

enum gpu_answer gpu_scanout_set(struct gpu *gpu, struct gpu_scanout scanout)
{
    if (!scanout.resource) {
        gpu->scanout = (struct gpu_scanout){0};
        return GPU_OK;
    }
    const struct gpu_resource *resource = gpu_resource_find(gpu, scanout.resource);
    if (!resource || resource->kind == GPU_HOST_BLOB)
        return GPU_BAD_RESOURCE;
    if (resource->kind == GPU_IMAGE)
        scanout.picture = resource->picture;
    if (!picture_is_valid(scanout.picture) || !picture_holds(scanout.picture, scanout.area) ||
        !scanout.area.width || !scanout.area.height)
        return GPU_BAD_PARAMETER;
    gpu->scanout = scanout;
    return GPU_OK;
}

static void pixels_reorder(uint8_t *pixels, size_t size, const struct format *format)
{
    for (uint8_t *pixel = pixels; pixel < pixels + size; pixel += GPU_PIXEL_SIZE)
        store_le32(pixel,
                   pixel[format->blue] | pixel[format->green] << 8 | pixel[format->red] << 16);
}

uint8_t *gpu_scanout_capture(struct gpu *gpu, size_t *size, struct error *error)
{
    const struct gpu_resource *resource = gpu_resource_find(gpu, gpu->scanout.resource);
    if (!resource) {
        error_set(error, ERR_NO_SCREEN, "the guest has not switched its screen on");
        return NULL;
    }
    struct gpu_picture picture = gpu->scanout.picture;
    struct gpu_rectangle area = gpu->scanout.area;
    uv_buf_t whole = uv_buf_init((char *)resource->pixels, picture.stride * picture.height);
    struct dma_list source = resource->kind == GPU_IMAGE
                                 ? (struct dma_list){&whole, .count = 1, .size = whole.len}
                                 : resource->backing;
    uint64_t stride = (uint64_t)area.width * GPU_PIXEL_SIZE;
    uint64_t corner =
        picture.offset + (uint64_t)area.y * picture.stride + (uint64_t)area.x * GPU_PIXEL_SIZE;
    uint8_t *pixels = malloc(stride * area.height), *png = NULL;
    if (!pixels) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for a copy of the screen");
    } else if (!rows_gather(pixels, stride, &source, corner, picture.stride, area)) {
        error_set(error, ERR_NO_SCREEN, "the guest has put its screen outside its memory");
    } else {
        pixels_reorder(pixels, stride * area.height, format_find(picture.format));
        png =
            display_encode(&(struct screen){pixels, area.width, area.height, stride}, size, error);
    }
    free(pixels);
    return png;
}
